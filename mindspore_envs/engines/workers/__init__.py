"""The Python engine on slices of a batch, in processes or Ray actors."""
