"""Each engine moves a batch of instances. `registry` picks one for a source."""
