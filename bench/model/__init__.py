"""What a family describes and a device runs, as plain data. It knows no family and no device."""
