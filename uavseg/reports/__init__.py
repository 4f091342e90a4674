"""What reports are written with: `html.render` fills in the `templates`, and `markdown` escapes text."""
