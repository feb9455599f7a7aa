from hotloop.cli import main

main(prog_name="hotloop")
