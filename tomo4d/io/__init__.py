"""Every file that tomo4d reads or writes."""
