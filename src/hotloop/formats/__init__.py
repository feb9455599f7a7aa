"""How files are spelled. No layer above this one matches patterns against IR or assembly."""
