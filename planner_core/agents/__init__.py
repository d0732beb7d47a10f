"""The two agent classes: options in, `Result` out."""
