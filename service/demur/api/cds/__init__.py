"""CDS Hooks: the client's token, its call, the data that it left out, and the card."""
