#include "split/families.h"

/* These follow what llama.cpp does, which is not always what its patterns say: to it, a letter beyond
 * ASCII is both upper and lower case, and \p{Lu} and \p{Ll} mean any letter. */

/* clang-format off */
#define CONTRACTION "('[sStTmMdD]|'[rRvV][eE]|'[lL][lL])"
#define LEAD "[^\r\n\\p{L}\\p{N}]?"
#define WORD LEAD "\\p{L}+"
#define MARKED_WORD LEAD "[\\p{L}\\p{M}]+"
#define UPPER(letters) "((?=[" letters "])[^a-z])"
#define LOWER(letters) "((?=[" letters "])[^A-Z])"
#define CASED_WORD_OF(letters) \
    LEAD "(" UPPER(letters) "*" LOWER(letters) "+|" UPPER(letters) "+" LOWER(letters) "*)"
#define CASED_WORD CASED_WORD_OF("\\p{L}\\p{M}")
#define UNMARKED_CASED_WORD CASED_WORD_OF("\\p{L}")
#define DIGIT "\\p{N}"
#define DIGITS "\\p{N}{1,3}"
#define DIGITS_FROM_RIGHT DIGITS "(?=(\\p{N}{3})*(?!\\p{N}))"
#define SIGNS " ?[^\\s\\p{L}\\p{N}]+"
#define BLANKS "\\s+(?!\\S)|\\s+"
#define LINES_AND_BLANKS "\\s*[\r\n]+|" BLANKS
#define REST "|" SIGNS "[\r\n]*|" LINES_AND_BLANKS
#define REST_WITH_SLASH "|" SIGNS "[\r\n/]*|" LINES_AND_BLANKS
#define GPT2 "'[stmd]|'[rv]e|'ll| ?\\p{L}+| ?\\p{N}+|" SIGNS "|" BLANKS
#define QWEN2 CONTRACTION "|" WORD "|" DIGIT REST
#define ASCII_SIGN "[!-/:-@\\[-`{-~]"
#define DEEPSEEK3_WORDS(symbols) \
    ASCII_SIGN "[A-Za-z]+|((?!" symbols ")[^\r\n\\p{L}\\p{P}])?[\\p{L}\\p{M}]+| ?(\\p{P}|" symbols ")+"
#define DEEPSEEK3(symbols) DEEPSEEK3_WORDS(symbols) "[\r\n]*|" LINES_AND_BLANKS
#define THOUSANDS "([0-9]{3})+(?![0-9])"
#define HAN \
    "[\\x{3400}-\\x{4DBF}\\x{4E00}-\\x{9FFF}\\x{F900}-\\x{FAFF}\\x{20000}-\\x{2A6DF}\\x{2A700}-\\x{2EBEF}" \
    "\\x{2F800}-\\x{2FA1F}]"
#define HAN_AND_KANA \
    "[\\x{4E00}-\\x{9FA5}\\x{3040}-\\x{309F}\\x{30A0}-\\x{30FF}]+"
#define DEEPSEEK_ASIAN \
    "[\\x{4E00}-\\x{9FA5}\\x{800}-\\x{4E00}\\x{AC00}-\\x{D7FF}]+"
#define DEEPSEEK_SIGNS \
    "\\s?[!-/:-~\\x{FF01}-\\x{FF0F}\\x{FF1A}-\\x{FF5E}\\x{2018}-\\x{201F}\\x{3000}-\\x{3002}]+"
#define DEEPSEEK_WORD \
    "\\s?[A-Za-z\\x{B5}\\x{C0}-\\x{D6}\\x{D8}-\\x{F6}\\x{F8}-\\x{1BA}\\x{1BC}-\\x{1BF}\\x{1C4}-\\x{293}" \
    "\\x{295}-\\x{2AF}\\x{370}-\\x{373}\\x{376}\\x{377}\\x{37B}-\\x{37D}\\x{37F}\\x{386}\\x{388}-\\x{38A}" \
    "\\x{38C}\\x{38E}-\\x{3A1}\\x{3A3}-\\x{3F5}\\x{3F7}-\\x{481}\\x{48A}-\\x{52F}\\x{531}-\\x{556}" \
    "\\x{10A0}-\\x{10C5}\\x{13A0}-\\x{13F5}\\x{13F8}-\\x{13FD}\\x{1C90}-\\x{1CBA}\\x{1CBD}-\\x{1CBF}" \
    "\\x{1D00}-\\x{1D2B}\\x{1D6B}-\\x{1D77}\\x{1D79}-\\x{1D9A}\\x{1E00}-\\x{1F15}\\x{1F18}-\\x{1F1D}" \
    "\\x{1F20}-\\x{1F45}\\x{1F48}-\\x{1F4D}\\x{1F50}-\\x{1F57}\\x{1F59}\\x{1F5B}\\x{1F5D}\\x{1F5F}-\\x{1F7D}" \
    "\\x{1F80}-\\x{1FB4}\\x{1FB6}-\\x{1FBC}\\x{1FBE}\\x{1FC2}-\\x{1FC4}\\x{1FC6}-\\x{1FCC}\\x{1FD0}-\\x{1FD3}" \
    "\\x{1FD6}-\\x{1FDB}\\x{1FE0}-\\x{1FEC}\\x{1FF2}-\\x{1FF4}\\x{1FF6}-\\x{1FFC}\\x{2102}\\x{2107}" \
    "\\x{210A}-\\x{2113}\\x{2115}\\x{2119}-\\x{211D}\\x{2124}\\x{2126}\\x{2128}\\x{212A}-\\x{212D}" \
    "\\x{212F}-\\x{2134}\\x{2139}\\x{213C}-\\x{213F}\\x{2145}-\\x{2149}\\x{214E}\\x{2183}\\x{2184}" \
    "\\x{2C00}-\\x{2C7B}\\x{2C7E}-\\x{2CE4}\\x{2CEB}-\\x{2CEE}\\x{2CF2}\\x{2CF3}\\x{A640}-\\x{A66D}" \
    "\\x{A680}-\\x{A69B}\\x{A722}-\\x{A76F}\\x{A771}-\\x{A787}\\x{A78B}-\\x{A78E}\\x{AB70}-\\x{ABBF}" \
    "\\x{FB00}-\\x{FB06}\\x{FB13}-\\x{FB17}\\x{FF21}-\\x{FF3A}\\x{FF41}-\\x{FF5A}\\x{10400}-\\x{1044F}" \
    "\\x{104B0}-\\x{104D3}\\x{104D8}-\\x{104FB}\\x{10C80}-\\x{10CB2}\\x{10CC0}-\\x{10CF2}\\x{118A0}-\\x{118DF}" \
    "\\x{1E900}-\\x{1E943}]+"
#define YOUTU_ASIAN \
    "[\\x{AC00}-\\x{D7A3}\\x{3131}-\\x{318E}]+|[\\x{FF01}\\x{2026}\\x{201C}\\x{201D}\\x{2018}\\x{2019}" \
    "\\x{2014}\\x{FF1A}\\x{FF1B}\\x{FF0C}\\x{3001}-\\x{303F}\\x{FE30}-\\x{FE4F}]+|[\\x{3105}-\\x{312F}" \
    "]+|[\\x{4E00}-\\x{9FA5}\\x{3040}-\\x{309F}\\x{30A0}-\\x{30FF}]+"
#define AFMOE_ASIAN \
    "[\\x{4E00}-\\x{9FFF}\\x{3400}-\\x{4DBF}\\x{8C48}-\\x{FAFF}\\x{3040}-\\x{309F}\\x{30A0}-\\x{30FF}" \
    "\\x{FF65}-\\x{FF9F}\\x{2F00}-\\x{2FDF}\\x{E40}-\\x{E7F}\\x{E80}-\\x{EFF}\\x{1780}-\\x{17FF}" \
    "\\x{1000}-\\x{109F}\\x{AA60}-\\x{AA7F}\\x{A9E0}-\\x{A9FF}\\x{AC00}-\\x{D7AF}\\x{1100}-\\x{11FF}" \
    "]+"
#define BLOOM \
    " ?[^(\\s|.,!?\\x{2026}\\x{3002}\\x{FF0C}\\x{3001}\\x{964}\\x{6D4}\\x{60C})]+"

static const cl_family families[] = {
    {" gpt-2 phi-2 jina-es jina-de gigachat jina-v2-es jina-v2-de a.x-4.0 mellum modern-bert jina-v1-en"
     " jina-v2-code roberta-bpe exaone4 mpt olmo jais trillion granite-docling ", {GPT2}, false},
    {" smollm starcoder refact command-r codeshell exaone minerva-7b mellum2 ", {DIGIT, GPT2}, false},
    {" llama-bpe llama-v3 llama3 falcon3 falcon-h1 midm-2.0 jina-v5-nano lfm2 dbrx smaug-bpe chatglm-bpe"
     " glm4 glm5 ", {CONTRACTION "|" WORD "|" DIGITS REST}, false},
    {" qwen2 deepseek-r1-qwen kormo f2llmv2 domyn-edge megrez stablelm2 hunyuan solar-open grok-2"
     " bailingmoe bailingmoe2 llada-moe ", {QWEN2}, false},
    {" qwen35 ", {CONTRACTION "|" MARKED_WORD "|" DIGIT "| ?[^\\s\\p{L}\\p{M}\\p{N}]+[\r\n]*|"
                  LINES_AND_BLANKS}, false},
    {" gpt-4o llama4 kanana2 talkie inkling2 minimax-m2 granite-embed-multi-97m ",
     {CASED_WORD CONTRACTION "?|" DIGITS REST_WITH_SLASH}, false},
    {" tekken pixtral ", {CASED_WORD "|" DIGIT REST_WITH_SLASH}, false},
    {" tekken-num3 ", {CASED_WORD "|" DIGITS_FROM_RIGHT REST_WITH_SLASH}, false},
    {" deepseek-v3 hunyuan-dense joyai-llm hy_v4 ", {DIGITS, HAN_AND_KANA, DEEPSEEK3("\\p{S}")}, false},
    {" deepseek-llm ", {"[\r\n]", DEEPSEEK_WORD, DEEPSEEK_SIGNS, "\\s+(?!\\s|\\S)", DEEPSEEK_ASIAN,
                        "\\p{N}+"}, false},
    {" deepseek-coder ", {"[\r\n]", "\\s?\\p{L}+", "\\s?\\p{P}+", DEEPSEEK_ASIAN, DIGIT}, false},
    {" gemma4 granite-embed-multi-311m sarvam-moe domyn-small ", {"[^\n]+|\n+"}, true},
    {" falcon ", {"[\\p{P}$+<=>^~|`]+", GPT2, "[0-9]{3}"}, false},
    {" default ", {"[\\p{P}$+<=>^~|]+", GPT2, "\\p{N}+", "[0-9]{3}"}, false},
    {" bloom poro-chat gpt3-finnish ", {BLOOM}, false},
    {" viking ", {BLOOM, DIGIT}, false},
    {" chameleon ", {"<sentinel:[0-9]+>", "IMGIMG[A-I]{1,4}Z", "[\t\n]|    |  ", DIGIT,
                     "\\p{P}|" ASCII_SIGN, GPT2}, false},
    {" kimi-k2 ", {HAN "+|" LEAD "((?!" HAN ")\\p{L})+" CONTRACTION "?|" DIGITS REST}, false},
    {" k2-horizon ", {CONTRACTION "|'\\x{17F}|" LEAD "[\\p{L}\\p{M}\\x{200C}\\x{200D}]+|" DIGITS REST}, false},
    {" seed-coder ", {CONTRACTION "|" WORD "|" DIGIT "|" SIGNS "|" LINES_AND_BLANKS}, false},
    {" ufakzeka ", {WORD "|" DIGIT REST}, false},
    {" laguna ", {"[^\n]+|\n+", QWEN2}, false},
    {" minicpm5 ", {DIGITS, CONTRACTION "|" WORD "|\\p{N}+" REST}, false},
    {" exaone-moe ", {CONTRACTION "|" LEAD "\\p{L}\\p{M}*( ?\\p{L}\\p{M}*)*|" DIGIT "|" SIGNS "[\r\n/]?|"
                      LINES_AND_BLANKS}, false},
    {" tiny_aya cohere2moe ", {"[^\\p{N}]*" DIGITS_FROM_RIGHT,
                               MARKED_WORD CONTRACTION "?|" DIGITS REST_WITH_SLASH}, false},
    {" afmoe ", {"[^\\p{N}]*" DIGITS_FROM_RIGHT, AFMOE_ASIAN, DEEPSEEK3("\\p{S}")}, false},
    {" superbpe ", {"\\p{N}+", "(?=" THOUSANDS ")"}, false},
    {" youtu ", {YOUTU_ASIAN, MARKED_WORD CONTRACTION "?|" DIGIT REST_WITH_SLASH}, false},
    {" flint ", {DIGITS, HAN_AND_KANA,
                 MARKED_WORD CONTRACTION "?| ?[\\p{P}\\p{S}]+[\r\n]*|" LINES_AND_BLANKS}, false},
    {" spark2_5 ", {DIGITS, HAN_AND_KANA, DEEPSEEK3_WORDS("\\p{S}") "|[\r\n]|" BLANKS, DIGIT}, false},
    {" zonos3 ", {DIGITS "| ?[^\\s\\p{L}\\p{N}][^\\s\\p{L}\\p{N}]+[\r\n/]*| +(?!\\S)"}, false},

    /* Older hosts: marks were no part of a cased word, and ~ was no symbol. */
    {" gpt-4o llama4 minimax-m2 ", {UNMARKED_CASED_WORD CONTRACTION "?|" DIGITS REST_WITH_SLASH}, false},
    {" tekken ", {UNMARKED_CASED_WORD "|" DIGIT REST_WITH_SLASH}, false},
    {" deepseek-v3 hunyuan-dense ", {DIGITS, HAN_AND_KANA, DEEPSEEK3("(?!~)\\p{S}")}, false},
    {" pixtral ", {CONTRACTION "|" WORD "|" DIGITS REST}, false},
};
/* clang-format on */

const cl_family cl_sentencepiece = {"", {NULL}, true};

static bool lists(const char *names, const char *name) {
    size_t size = strlen(name);
    for (const char *at = names; size && (at = strstr(at + 1, name));) {
        if (at[-1] == ' ' && at[size] == ' ') {
            return true;
        }
    }
    return false;
}

const cl_family *cl_family_at(size_t index) {
    return index < CL_LENGTH(families) ? &families[index] : NULL;
}

const cl_family *cl_family_find(const char *name, const cl_family *previous) {
    for (size_t i = previous ? (size_t)(previous - families) + 1 : 0; i < CL_LENGTH(families); i++) {
        if (lists(families[i].names, name)) {
            return &families[i];
        }
    }
    return NULL;
}
