"""What one does with many prompts, from saved scores and with no model."""
