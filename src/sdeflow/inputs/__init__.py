"""Sources, sample sheets and format detection. These modules use only the standard library."""
