"""From the settings of a TRL or verl run to a recipe that trains the same."""
