from cansweep.cli.app import main

main()
