"""The versioned key that groups equal errors."""
