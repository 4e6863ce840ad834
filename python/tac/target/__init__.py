"""What a device is: its interface, op table, cost parameters and the registry."""
