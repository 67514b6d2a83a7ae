from acctsched.cli import main

main(prog_name="acctsched")
