"""From a prompt to token ids: vocabularies, chat templates and a model's conventions."""
