"""Evaluation of a model on prompted tasks. `pipeline.py` lists the stages that a row goes through."""
