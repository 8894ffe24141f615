"""Getting spans out of the process: the queue, the sender, the file exporter and the journal."""
