from streamdp.cli import main

main()
