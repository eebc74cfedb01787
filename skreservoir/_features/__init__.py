"""What both forecasters derive from a panel before they model it."""
