"""The table of TRL's and verl's settings. It drives `ablate import`, and the hints for their names as our keys."""
