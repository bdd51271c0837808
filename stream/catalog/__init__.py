"""What is known of the samples without reading them."""
