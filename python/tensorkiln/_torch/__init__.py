"""PyTorch as a front end. Only this package imports it."""
