"""Internal. Everything that speaks to Kafka or a schema registry."""
