"""Cases, their inputs and references, and the plans that compute them. Knows no device."""
