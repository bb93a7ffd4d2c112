"""One module for each command. Each parses arguments, calls the library and prints."""
