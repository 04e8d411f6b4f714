"""Steps on DTensor parameters, such as those of FSDP2. Imported only if there are any."""
