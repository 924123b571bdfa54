"""The ways of decoding. Each is one object, which the loop in `generation.py` is given."""
