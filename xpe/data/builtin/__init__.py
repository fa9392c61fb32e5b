"""The tasks that come with xpe. Each is a module here whose `load()` gives its table."""

NAMES = ("cldr", "sib200", "birmingham")
