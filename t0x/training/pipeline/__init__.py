"""From tasks to a step's arrays: mixing, packing and loading."""
