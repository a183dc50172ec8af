from tfrun.cli.main import main

main()
