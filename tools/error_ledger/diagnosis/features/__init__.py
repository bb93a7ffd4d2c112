"""Text features that rules are matched against."""
