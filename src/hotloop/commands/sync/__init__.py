"""`sync`: an Ascend kernel's synchronisation."""
