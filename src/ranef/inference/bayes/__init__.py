"""Tables, predictions and cross-validation, from a posterior's draws."""
