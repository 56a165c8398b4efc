"""Tables and plots, made from labelled values."""
