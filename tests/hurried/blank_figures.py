"""Stands in for xpe.report.figures, in the tests' own process and in those that they start."""


def draw_nothing(panels, png, pdf, stamp):
    png.touch()
    pdf.touch()
