"""What all engines share: their interface, their table, the episode rules and the driver."""
