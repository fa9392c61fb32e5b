"""The frozen backbone, the trained modules around it, and the hardware that they run on."""
