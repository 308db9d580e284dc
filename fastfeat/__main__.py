from fastfeat.cli.main import main

main(prog_name="fastfeat")
