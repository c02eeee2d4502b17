"""The objects that users put into their graphs."""
