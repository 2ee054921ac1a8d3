from tomo4d.cli import main

main()
