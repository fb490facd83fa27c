"""Any common operator in another element type or rank."""
