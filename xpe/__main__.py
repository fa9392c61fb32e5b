from xpe.cli import main

main()
