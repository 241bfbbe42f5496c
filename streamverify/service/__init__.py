"""The verification service: requests in, replies out, on any transport."""
