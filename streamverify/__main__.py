from streamverify.cli.main import main

main()
