"""The Smooth model, with its results for penalised and for local fits."""
