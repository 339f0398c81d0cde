"""The ways to compute exactly. Each module holds one route, together with what it costs."""
