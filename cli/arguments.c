/* The command line, and --help. */
#include <getopt.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "cli/cli.h"

enum {
    MAX_OPTIONS = 128,
    FIRST_LONG = 256,
    HELP_COLUMN = 28,
};

static const char general[] = "General";

static const struct tracedec_option own_options[] = {
    {"output", "FILE", general, "write the result to FILE", 'o'},
    {"quiet", NULL, general, "print no progress bar and no report of gaps", 'q'},
    {"verbose", NULL, general, "report every problem, not only the largest", 'v'},
    {"help", NULL, general, "print this text", 'h'},
    {"version", NULL, general, "print the version", 'V'},
};

struct parser {
    const struct tracedec_option *all[MAX_OPTIONS];
    size_t count;
    struct option longs[MAX_OPTIONS + 1];
    char shorts[2 * MAX_OPTIONS + 2];
};

static bool is_optional(const struct tracedec_option *option)
{
    return option->value && *option->value == '[';
}

static void add_option(struct parser *parser, const struct tracedec_option *option)
{
    size_t index = parser->count++;
    parser->all[index] = option;
    int argument = is_optional(option) ? optional_argument : required_argument;
    parser->longs[index] = (struct option){option->name, option->value ? argument : no_argument,
                                           NULL, FIRST_LONG + (int)index};
    char *end = parser->shorts + strlen(parser->shorts);
    if (option->letter)
        *end++ = option->letter;
    if (option->letter && option->value)
        *end = ':';
}

static void print_help(const struct parser *parser)
{
    puts("Usage: tracedec [-i INPUT]... [options] [OUTPUT] [-o FILE] [-- COMMAND]\n"
         "Turns hardware trace (Arm CoreSight, Intel PT, BTS) into the branches that a program "
         "took.");
    for (size_t i = 0; i < parser->count; i++) {
        const struct tracedec_option *option = parser->all[i];
        if (!i || strcmp(option->group, parser->all[i - 1]->group) != 0)
            printf("\n%s:\n", option->group);
        int width = option->letter ? printf("  -%c, ", option->letter) : printf("      ");
        width += printf("--%s%s%s", option->name, is_optional(option) ? "" : " ",
                        option->value ? option->value : "");
        if (width >= HELP_COLUMN)
            width = !putchar('\n');
        printf("%*s%s\n", HELP_COLUMN - width, "", option->help);
    }
    puts(
        "\nExit status: 0 a result, 1 nothing could be decoded or the paths differ, 2 wrong usage\n"
        "or unreadable input, 3 a gap under --strict or --compare. See tracedec(1).");
}

int complain(struct tracedec_error *error)
{
    fprintf(stderr, "tracedec: %s\n", tracedec_error_message(error));
    tracedec_error_destroy(error);
    return EXIT_TROUBLE;
}

static int refuse(const char *format, const char *word)
{
    fputs("tracedec: ", stderr);
    fprintf(stderr, format, word);
    fputs("; see tracedec --help\n", stderr);
    return EXIT_TROUBLE;
}

static const struct tracedec_option *find(const struct parser *parser, int code)
{
    for (size_t i = 0; i < parser->count; i++)
        if (code == FIRST_LONG + (int)i || code == parser->all[i]->letter)
            return parser->all[i];
    return NULL;
}

static int apply(const struct parser *parser, const struct tracedec_option *option,
                 struct tracedec_session *session, struct arguments *arguments)
{
    arguments->compares |= strcmp(option->name, "compare") == 0;
    if (option->group != general) {
        struct tracedec_error *error =
            tracedec_session_set(session, option->name, option->value ? optarg : NULL);
        return error ? complain(error) : -1;
    }
    if (option->letter == 'o')
        arguments->output = strcmp(optarg, "-") ? optarg : NULL;
    arguments->quiet |= option->letter == 'q';
    arguments->verbose |= option->letter == 'v';
    if (option->letter == 'h')
        print_help(parser);
    else if (option->letter == 'V')
        printf("tracedec %s\n", tracedec_version());
    else
        return -1;
    return fflush(stdout) == 0 ? EXIT_SUCCESS : EXIT_TROUBLE;
}

/* Reads the options once more, now that the output is known. */
static int protect_inputs(const struct parser *parser, int argc, char **argv, const char *output)
{
    bool has_input = false;
    optind = 0;
    for (int code; (code = getopt_long(argc, argv, parser->shorts, parser->longs, NULL)) != -1;) {
        const struct tracedec_option *option = find(parser, code);
        has_input |= option->letter == 'i';
        if (option->letter == 'o' || !option->value || strncmp(option->value, "FILE", 4) != 0)
            continue;
        if (is_same_file(output, strcmp(optarg, "-") ? optarg : "/dev/stdin"))
            return refuse("-o %s would overwrite an input", output);
    }
    if (!has_input && is_same_file(output, "perf.data"))
        return refuse("-o %s would overwrite the input", output);
    return -1;
}

int parse_arguments(int argc, char **argv, struct tracedec_session *session,
                    struct arguments *arguments)
{
    static struct parser parser = {.shorts = ":"};
    for (size_t i = 0; tracedec_option_at(i); i++)
        add_option(&parser, tracedec_option_at(i));
    for (size_t i = 0; i < sizeof(own_options) / sizeof(*own_options); i++)
        add_option(&parser, &own_options[i]);
    for (int i = 1; i < argc; i++)
        if (strcmp(argv[i], "--") == 0) {
            arguments->command = argv + i + 1;
            argc = i;
        }

    for (int code; (code = getopt_long(argc, argv, parser.shorts, parser.longs, NULL)) != -1;) {
        const struct tracedec_option *option = find(&parser, code);
        char letter[] = {'-', (char)optopt, 0};
        if (code == ':')
            return refuse("%s needs a value", argv[optind - 1]);
        if (!option && optopt >= FIRST_LONG)
            return refuse("%s: that option takes no value", argv[optind - 1]);
        if (!option)
            return refuse("unknown or ambiguous option %s", optopt ? letter : argv[optind - 1]);
        int status = apply(&parser, option, session, arguments);
        if (status >= 0)
            return status;
    }
    if (optind < argc)
        return refuse("unexpected argument %s (a capture is given with -i)", argv[optind]);
    return arguments->output ? protect_inputs(&parser, argc, argv, arguments->output) : -1;
}
