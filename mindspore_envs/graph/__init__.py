"""Everything that imports MindSpore."""
