"""The distributions that an Actor draws from, written in MindSpore operators."""
