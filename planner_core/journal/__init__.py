"""The one door to the outside world: every model call, tool call and human decision passes through `Place.once`."""
