"""The check of new hardware: results against slow references, and the time of a step."""
