"""View models and renderers that the front ends share."""
