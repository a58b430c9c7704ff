from onerater.cli import main

main()
