from canonical_llama._cli.app import main

main()
